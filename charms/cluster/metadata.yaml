name: cluster
summary: Units that agree on who their members are
description: The leader keeps the list of members in the peers' application bag, and every unit follows it.
peers:
  peers:
    interface: example-cluster
