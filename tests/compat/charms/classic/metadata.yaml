name: classic
summary: A charm in the style of charmhelpers
description: Each hook is a link to one script, which picks its handler by the link's name.
peers:
  ring: classic-ring
