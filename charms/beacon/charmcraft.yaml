type: charm
name: beacon
summary: An ops charm whose workload speaks for itself
description: |
  The workload watches a file. When the file changes, it tells the charm's consumers and wakes the charm, with no hook
  polling for it.
base: ubuntu@24.04
platforms:
  amd64:
  arm64:
parts:
  charm:
    plugin: charm
    source: .
provides:
  signal:
    interface: example-signal
config:
  options:
    file:
      type: string
      default: signal.txt
      description: The file whose text is the signal. A relative path starts at the unit's charm directory.
