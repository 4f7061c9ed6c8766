type: charm
name: witness
summary: Uses all that ops offers a machine charm
description: It writes each event that it gets, and each tool that ops calls for it, to a journal.
base: ubuntu@24.04
platforms:
  amd64:
  arm64:
parts:
  charm:
    plugin: charm
    source: .
provides:
  serves:
    interface: witness
requires:
  uses:
    interface: witness
peers:
  ring:
    interface: witness-ring
storage:
  data:
    type: filesystem
    multiple:
      range: 1-2
resources:
  blob:
    type: file
    filename: blob.txt
config:
  options:
    journal:
      type: string
      description: The file to write to.
    hold:
      type: boolean
      default: false
      description: Defer update-status.
actions:
  survey:
    description: Report what ops says of the unit.
    params:
      depth:
        type: integer
        default: 2
  expire:
    description: Let the shared secret expire now.
  withdraw:
    description: Take the shared secret back, and fail.
