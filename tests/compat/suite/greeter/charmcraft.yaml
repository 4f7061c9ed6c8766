type: charm
name: greeter
summary: Greets
description: A shell charm for a suite to pack and deploy.
base: ubuntu@24.04
platforms:
  amd64:
  arm64:
parts:
  files:
    plugin: dump
    source: .
peers:
  ring:
    interface: greeter
config:
  options:
    greeting:
      type: string
      default: hello
actions:
  greet:
    description: Greet someone.
    params:
      name:
        type: string
    required: [name]
