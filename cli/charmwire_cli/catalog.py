"""Every command's name, summary and module, so that help and completion need not import any of them."""

from typing import NamedTuple


class Command(NamedTuple):
    module: str  # In charmwire_cli.commands. The command is its attribute of the same name, with underscores.
    summary: str
    aliases: tuple[str, ...] = ()
    attribute: str = ""  # For a name that Python reserves.


GROUPS: dict[str, dict[str, Command]] = {
    "Controller": {
        "bootstrap": Command("controller", "Start a new controller in the background.", attribute="bootstrap_"),
        "start": Command("controller", "Start whatever of this home is not running."),
        "stop": Command("controller", "Stop the controller and its agents, losing nothing."),
        "show-controller": Command("controller", "Show the controller and its store."),
        "controllers": Command("whoami", "List this home's controller.", ("list-controllers",)),
        "clouds": Command("whoami", "List this host as a cloud, for Juju's tools.", ("list-clouds",)),
        "whoami": Command("whoami", "Show the controller, the current model and your user."),
        "destroy-controller": Command("controller", "Destroy every model, then the controller.", ("kill-controller",)),
        "demo": Command("about", "Tell charmwire's story on a throwaway controller."),
    },
    "Operations": {
        "doctor": Command("admin", "Check this home, running or not, and say what to do."),
        "create-backup": Command("admin", "Save the whole controller to one file."),
        "show-drift": Command("admin", "Show how machines differ from a restored backup."),
        "upgrade": Command("admin", "Move controllers and agents to this charmwire.", ("upgrade-controller",)),
        "controller-config": Command("admin", "Show or change the controller's own settings."),
        "install-service": Command("admin", "Have systemd keep the controller running."),
        "uninstall-service": Command("admin", "Remove the controller's systemd service."),
    },
    "Availability and users": {
        "enable-ha": Command("admin", "Grow to three controllers, or replace one."),
        "recover-quorum": Command("admin", "Carry on from one controller when the others are gone."),
        "add-user": Command("users", "Add a user, and print the command that lets them in."),
        "register": Command("users", "Use a controller elsewhere, with a token."),
        "unregister": Command("users", "Forget a controller that runs elsewhere."),
        "replace-key": Command("users", "Replace your key, or another user's."),
        "remove-user": Command("users", "Shut a user out."),
        "users": Command("users", "List the users.", ("list-users",)),
        "show-user": Command("users", "Show a user's access."),
        "grant": Command("rights", "Give a user access to models, offers or the controller."),
        "revoke": Command("rights", "Take a level of access from a user."),
        "audit": Command("audit", "List who did what, when and from where."),
    },
    "Models": {
        "add-model": Command("models", "Add a model and switch to it."),
        "models": Command("models", "List the models.", ("list-models",)),
        "switch": Command("models", "Choose or show the current model."),
        "show-model": Command("models", "Show a model's details."),
        "model-config": Command("config", "Show or change a model's settings."),
        "model-defaults": Command("config", "Show or change the settings of new models."),
        "destroy-model": Command("models", "Remove a model and all that is in it.", ("destroy-environment",)),
    },
    "Applications": {
        "deploy": Command("deploy", "Deploy a charm or a bundle."),
        "config": Command("config", "Show or change an application's options."),
        "refresh": Command("refresh", "Move an application to new charm code.", ("upgrade-charm",)),
        "remove-application": Command("applications", "Remove applications.", ("destroy-service", "remove-service")),
        "expose": Command("applications", "Publish an application's opened ports on the host."),
        "unexpose": Command("applications", "Close an application's published ports."),
        "trust": Command("applications", "Let an application call credential-get."),
        "resources": Command("applications", "List an application's resources.", ("list-resources",)),
        "attach-resource": Command("applications", "Give an application a new file for a resource."),
        "pack": Command("pack", "Build a .charm file from a source tree."),
    },
    "Charm store": {
        "find": Command("charmhub", "Search the store for charms and bundles."),
        "info": Command("charmhub", "Describe a store's charm and its channels."),
        "download": Command("charmhub", "Save a charm, or all that a bundle needs."),
    },
    "Units and machines": {
        "add-unit": Command("units", "Add units to an application."),
        "remove-unit": Command("units", "Remove units.", ("destroy-unit",)),
        "resolved": Command("units", "Retry or skip a failed hook.", ("resolve",)),
        "cancel-hook": Command("units", "End a unit's running hook and drop its writes."),
        "elect": Command("units", "Make a unit its application's leader."),
        "add-machine": Command("machines", "Add local machines, containers or other hosts."),
        "remove-machine": Command("machines", "Remove machines.", ("destroy-machine", "terminate-machine")),
        "ssh": Command("ssh", "Open a shell on a machine."),
        "scp": Command("ssh", "Copy files to or from a machine."),
        "port-forward": Command("ssh", "Forward a port of this computer to a unit."),
        "images": Command("machines", "List this host's images for containers.", ("list-images",), "list_images"),
        "add-image": Command("machines", "Build or import an image for containers."),
        "remove-image": Command("machines", "Delete an image."),
        "constraints": Command("config", "Show an application's constraints.", ("get-constraints",)),
        "set-constraints": Command("config", "Replace an application's constraints."),
        "model-constraints": Command("config", "Show a model's constraints.", ("get-model-constraints",)),
        "set-model-constraints": Command("config", "Replace a model's constraints."),
    },
    "Relations": {
        "add-relation": Command("relations", "Relate two applications.", ("integrate", "relate")),
        "remove-relation": Command("relations", "Remove a relation.", ("destroy-relation",)),
        "show-relation": Command("status", "Show both sides' data."),
        "relation-get": Command("relation_data", "Read relation data as a unit."),
        "relation-set": Command("relation_data", "Write relation data as a unit."),
        "relation-ids": Command("relation_data", "List a unit's relations."),
        "relation-list": Command("relation_data", "List the units on a relation's other side."),
        "wake": Command("relation_data", "Run a unit's update-status hook."),
    },
    "Relations across models": {
        "offer": Command("offers", "Let other models relate to an application."),
        "offers": Command("offers", "List the model's offers and their connections.", ("list-offers",)),
        "find-offers": Command("offers", "Search every model for offers."),
        "show-offer": Command("offers", "Show an offer."),
        "remove-offer": Command("offers", "Remove offers."),
        "consume": Command("offers", "Add another model's offer to this one."),
        "remove-saas": Command("offers", "Remove consumed offers and their relations."),
        "suspend-relation": Command("offers", "Break relations to an offer for a while."),
        "resume-relation": Command("offers", "End a relation's suspension."),
    },
    "Bundles": {
        "apply": Command("bundles", "Make the model match a bundle."),
        "rollback": Command("bundles", "Go back to the state before an apply."),
        "changes": Command("bundles", "List applies and rollbacks."),
        "export-bundle": Command("bundles", "Print the model as a bundle."),
    },
    "Looking": {
        "status": Command("status", "Show the model's applications, units and machines.", ("show-status",)),
        "show-application": Command("applications", "Show an application's charm and constraints."),
        "machines": Command("machines", "List the machines.", ("list-machines",)),
        "show-machine": Command("machines", "Show machines' details."),
        "show-unit": Command("status", "Show a unit and its relation data."),
        "show-status-log": Command("status", "Show past statuses.", ("status-history",)),
        "wait": Command("wait", "Wait until the model has settled."),
        "wait-for": Command("wait", "Wait until a query holds, as in Juju."),
        "debug-log": Command("logs", "Show the model's log."),
        "events": Command("logs", "Show or follow the model's events."),
        "why": Command("explain", "Say what something is doing or waiting for."),
        "history": Command("explain", "List a unit's hooks and their causes."),
        "dashboard": Command("dashboard", "Show your models in a browser, live."),
        "graph": Command("relations", "Draw the applications and their relations."),
    },
    "Breakpoints": {
        "break": Command("breakpoints", "Pause units before or after a hook.", attribute="break_"),
        "breakpoints": Command("breakpoints", "List breakpoints, paused units and held writes."),
        "unbreak": Command("breakpoints", "Remove breakpoints and release their units."),
        "continue": Command("breakpoints", "Let paused units go on.", attribute="continue_"),
        "step": Command("breakpoints", "Let a paused unit go on to its next hook."),
        "debug": Command("debug", "Attach a debugger to the model."),
        "debug-hooks": Command("debug", "Get a shell in place of a unit's hooks.", ("debug-hook",)),
        "debug-code": Command("debug", "Run a unit's hooks on this terminal, for pdb."),
    },
    "Actions and commands": {
        "actions": Command("tasks", "List an application's actions.", ("list-actions",)),
        "show-action": Command("tasks", "Show an action's parameters."),
        "run": Command("tasks", "Run an action."),
        "exec": Command("tasks", "Run a shell command on units or machines.", attribute="exec_"),
        "operations": Command("tasks", "List recent actions and commands.", ("list-operations",)),
        "show-operation": Command("tasks", "Show an operation and its tasks."),
        "show-task": Command("tasks", "Show a task's results."),
        "cancel-task": Command("tasks", "Cancel pending or running tasks."),
    },
    "Secrets": {
        "add-secret": Command("secrets", "Add a secret."),
        "update-secret": Command("secrets", "Change a secret."),
        "grant-secret": Command("secrets", "Let applications read a secret."),
        "revoke-secret": Command("secrets", "Stop applications from reading a secret."),
        "remove-secret": Command("secrets", "Remove a secret or one of its revisions."),
        "secrets": Command("secrets", "List the secrets.", ("list-secrets",)),
        "show-secret": Command("secrets", "Show a secret."),
    },
    "Storage": {
        "storage": Command("storage", "List the storage.", ("list-storage",)),
        "show-storage": Command("storage", "Show where storage is attached."),
        "add-storage": Command("storage", "Add storage to a unit."),
        "attach-storage": Command("storage", "Attach detached storage to a unit."),
        "detach-storage": Command("storage", "Detach storage and keep its files."),
        "remove-storage": Command("storage", "Remove storage and its files."),
    },
    "This program": {
        "help": Command("about", "Show the help for a command.", attribute="help_"),
        "version": Command("about", "Show the version."),
        "completion": Command("about", "Print the completion script for a shell."),
        "shim": Command("about", "Write `juju` and `charmcraft` commands that run ctl."),
    },
}

COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}
ALIASES = {alias: name for name, entry in COMMANDS.items() for alias in entry.aliases}

_UNSUPPORTED = {
    "charmwire has no clouds; `add-machine` adds containers and hosts": (
        "add-cloud update-cloud remove-cloud show-cloud regions update-public-clouds default-region"
    ),
    "charmwire has no clouds, so it needs no credentials": (
        "add-credential update-credential remove-credential credentials list-credentials show-credential "
        "autoload-credentials default-credential set-credential"
    ),
    "charmwire runs machine charms, not Kubernetes; use add-unit and remove-unit to scale": (
        "add-k8s update-k8s remove-k8s scale-application"
    ),
    "`ssh` needs no key, except on a machine that was added with ssh:, where it uses your own": (
        "add-ssh-key remove-ssh-key import-ssh-key ssh-keys list-ssh-keys"
    ),
    "a machine has one address and there are no spaces": "bind spaces add-space remove-space subnets reload-spaces",
    "storage is backed by directories and there are no pools": "storage-pools create-storage-pool remove-storage-pool",
    "users have keys and no passwords; see `register` and `replace-key`": "login logout change-user-password",
    "use `revoke USER login` and `grant USER login`": "disable-user enable-user",
    "use `run`, which has run actions since Juju 3.0": "run-action",
    "use `bootstrap --restore FILE`": "restore-backup",
    "use `upgrade`, which moves the agents of every model": "upgrade-model upgrade-juju",
    "a base is only a label here, which `deploy --base` sets": "set-application-base upgrade-machine",
    "use `apply --dry-run --prune BUNDLE` to see the difference": "diff-bundle",
}
# Juju's commands that have no counterpart here, and why.
UNSUPPORTED = {name: reason for reason, names in _UNSUPPORTED.items() for name in names.split()}
