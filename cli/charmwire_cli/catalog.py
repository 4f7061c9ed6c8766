"""Every command's name, summary and home, so that help and completion need not import any of them."""

from typing import NamedTuple


class Entry(NamedTuple):
    module: str  # In charmwire_cli.commands. The command is its attribute of the same name, with underscores.
    summary: str
    aliases: tuple[str, ...] = ()
    attribute: str = ""  # For a name that Python reserves.


GROUPS: dict[str, dict[str, Entry]] = {
    "Controller": {
        "bootstrap": Entry("controller", "Start a new controller in the background.", attribute="bootstrap_"),
        "start": Entry("controller", "Start whatever of this home is not running."),
        "stop": Entry("controller", "Stop the controller and its agents, losing nothing."),
        "show-controller": Entry("controller", "Show the controller and its store."),
        "controllers": Entry("whoami", "List this home's controller.", ("list-controllers",)),
        "clouds": Entry("whoami", "List this host as a cloud, for Juju's tools.", ("list-clouds",)),
        "whoami": Entry("whoami", "Show the controller, the current model and your user."),
        "destroy-controller": Entry("controller", "Destroy every model, then the controller.", ("kill-controller",)),
        "demo": Entry("about", "Tell charmwire's story on a throwaway controller."),
    },
    "Operations": {
        "doctor": Entry("admin", "Check this home, running or not, and say what to do."),
        "create-backup": Entry("admin", "Save the whole controller to one file."),
        "show-drift": Entry("admin", "Show how machines differ from a restored backup."),
        "upgrade": Entry("admin", "Move controllers and agents to this charmwire.", ("upgrade-controller",)),
        "controller-config": Entry("admin", "Show or change the controller's own settings."),
        "install-service": Entry("admin", "Have systemd keep the controller running."),
        "uninstall-service": Entry("admin", "Remove the controller's systemd service."),
    },
    "Availability and users": {
        "enable-ha": Entry("admin", "Grow to three controllers, or replace one."),
        "recover-quorum": Entry("admin", "Carry on from one controller when the others are gone."),
        "add-user": Entry("users", "Add a user, and print the command that lets them in."),
        "register": Entry("users", "Use a controller elsewhere, with a token."),
        "unregister": Entry("users", "Forget a controller that runs elsewhere."),
        "remove-user": Entry("users", "Shut a user out."),
        "users": Entry("users", "List the users.", ("list-users",)),
    },
    "Models": {
        "add-model": Entry("models", "Add a model and switch to it."),
        "models": Entry("models", "List the models.", ("list-models",)),
        "switch": Entry("models", "Choose or show the current model."),
        "show-model": Entry("models", "Show a model's details."),
        "model-config": Entry("config", "Show or change a model's settings."),
        "destroy-model": Entry("models", "Remove a model and all that is in it.", ("destroy-environment",)),
    },
    "Applications": {
        "deploy": Entry("deploy", "Deploy a charm or a bundle."),
        "config": Entry("config", "Show or change an application's options."),
        "refresh": Entry("deploy", "Move an application to new charm code.", ("upgrade-charm",)),
        "remove-application": Entry("applications", "Remove applications.", ("destroy-service", "remove-service")),
        "expose": Entry("applications", "Mark an application as exposed."),
        "unexpose": Entry("applications", "Mark an application as not exposed."),
        "trust": Entry("applications", "Let an application call credential-get."),
        "resources": Entry("applications", "List an application's resources.", ("list-resources",)),
        "attach-resource": Entry("applications", "Give an application a new file for a resource."),
        "pack": Entry("pack", "Build a .charm file from a source tree."),
    },
    "Units and machines": {
        "add-unit": Entry("units", "Add units to an application."),
        "remove-unit": Entry("units", "Remove units.", ("destroy-unit",)),
        "resolved": Entry("units", "Retry or skip a failed hook.", ("resolve",)),
        "cancel-hook": Entry("units", "End a unit's running hook and drop its writes."),
        "elect": Entry("units", "Make a unit its application's leader."),
        "add-machine": Entry("machines", "Add local machines, containers or other hosts."),
        "remove-machine": Entry("machines", "Remove machines.", ("destroy-machine", "terminate-machine")),
        "ssh": Entry("ssh", "Open a shell on a machine."),
        "scp": Entry("ssh", "Copy files to or from a machine."),
        "images": Entry("machines", "List this host's images for containers.", ("list-images",), "list_images"),
        "add-image": Entry("machines", "Build or import an image for containers."),
        "remove-image": Entry("machines", "Delete an image."),
        "constraints": Entry("config", "Show an application's constraints.", ("get-constraints",)),
        "set-constraints": Entry("config", "Replace an application's constraints."),
        "model-constraints": Entry("config", "Show a model's constraints.", ("get-model-constraints",)),
        "set-model-constraints": Entry("config", "Replace a model's constraints."),
    },
    "Relations": {
        "add-relation": Entry("relations", "Relate two applications.", ("integrate", "relate")),
        "remove-relation": Entry("relations", "Remove a relation.", ("destroy-relation",)),
        "show-relation": Entry("status", "Show both sides' data."),
        "relation-get": Entry("relation_data", "Read relation data as a unit."),
        "relation-set": Entry("relation_data", "Write relation data as a unit."),
        "relation-ids": Entry("relation_data", "List a unit's relations."),
        "relation-list": Entry("relation_data", "List the units on a relation's other side."),
        "wake": Entry("relation_data", "Run a unit's update-status hook."),
    },
    "Bundles": {
        "apply": Entry("bundles", "Make the model match a bundle."),
        "rollback": Entry("bundles", "Go back to the state before an apply."),
        "changes": Entry("bundles", "List applies and rollbacks."),
        "export-bundle": Entry("bundles", "Print the model as a bundle."),
    },
    "Looking": {
        "status": Entry("status", "Show the model's applications, units and machines.", ("show-status",)),
        "show-application": Entry("applications", "Show an application's charm and constraints."),
        "machines": Entry("machines", "List the machines.", ("list-machines",)),
        "show-machine": Entry("machines", "Show machines' details."),
        "show-unit": Entry("status", "Show a unit and its relation data."),
        "show-status-log": Entry("status", "Show past statuses.", ("status-history",)),
        "wait": Entry("wait", "Wait until the model has settled."),
        "wait-for": Entry("wait", "Wait until a query holds, as in Juju."),
        "debug-log": Entry("logs", "Show the model's log."),
        "events": Entry("logs", "Show or follow the model's events."),
        "why": Entry("explain", "Say what something is doing or waiting for."),
        "history": Entry("explain", "List a unit's hooks and their causes."),
        "graph": Entry("relations", "Draw the applications and their relations."),
    },
    "Breakpoints": {
        "break": Entry("breakpoints", "Pause units before or after a hook.", attribute="break_"),
        "breakpoints": Entry("breakpoints", "List breakpoints, paused units and held writes."),
        "unbreak": Entry("breakpoints", "Remove breakpoints and release their units."),
        "continue": Entry("breakpoints", "Let paused units go on.", attribute="continue_"),
        "step": Entry("breakpoints", "Let a paused unit go on to its next hook."),
        "debug": Entry("debug", "Attach a debugger to the model."),
        "debug-hooks": Entry("debug", "Get a shell in place of a unit's hooks.", ("debug-hook",)),
        "debug-code": Entry("debug", "Run a unit's hooks on this terminal, for pdb."),
    },
    "Actions and commands": {
        "actions": Entry("tasks", "List an application's actions.", ("list-actions",)),
        "show-action": Entry("tasks", "Show an action's parameters."),
        "run": Entry("tasks", "Run an action."),
        "exec": Entry("tasks", "Run a shell command on units or machines.", attribute="exec_"),
        "operations": Entry("tasks", "List recent actions and commands.", ("list-operations",)),
        "show-operation": Entry("tasks", "Show an operation and its tasks."),
        "show-task": Entry("tasks", "Show a task's results."),
        "cancel-task": Entry("tasks", "Cancel pending or running tasks."),
    },
    "Secrets": {
        "add-secret": Entry("secrets", "Add a secret."),
        "update-secret": Entry("secrets", "Change a secret."),
        "grant-secret": Entry("secrets", "Let applications read a secret."),
        "revoke-secret": Entry("secrets", "Stop applications from reading a secret."),
        "remove-secret": Entry("secrets", "Remove a secret or one of its revisions."),
        "secrets": Entry("secrets", "List the secrets.", ("list-secrets",)),
        "show-secret": Entry("secrets", "Show a secret."),
    },
    "Storage": {
        "storage": Entry("storage", "List the storage.", ("list-storage",)),
        "show-storage": Entry("storage", "Show where storage is attached."),
        "add-storage": Entry("storage", "Add storage to a unit."),
        "attach-storage": Entry("storage", "Attach detached storage to a unit."),
        "detach-storage": Entry("storage", "Detach storage and keep its files."),
        "remove-storage": Entry("storage", "Remove storage and its files."),
    },
    "This program": {
        "help": Entry("about", "Show the help for a command.", attribute="help_"),
        "version": Entry("about", "Show the version."),
        "completion": Entry("about", "Print the completion script for a shell."),
        "shim": Entry("about", "Write `juju` and `charmcraft` commands that run ctl."),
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
    "relations cannot cross models; deploy both applications in one model": (
        "offer offers list-offers consume find-offers show-offer remove-offer remove-saas suspend-relation "
        "resume-relation"
    ),
    "charmwire runs machine charms, not Kubernetes; use add-unit and remove-unit to scale": (
        "add-k8s update-k8s remove-k8s scale-application"
    ),
    "`ssh` needs no key, except on a machine that was added with ssh:, where it uses your own": (
        "add-ssh-key remove-ssh-key import-ssh-key ssh-keys list-ssh-keys"
    ),
    "a machine has one address and there are no spaces": "bind spaces add-space remove-space subnets reload-spaces",
    "storage is backed by directories and there are no pools": "storage-pools create-storage-pool remove-storage-pool",
    "charmwire does not talk to Charmhub; put charms in a folder of $CHARMWIRE_CHARM_PATH": "download find info",
    "use `run`, which has run actions since Juju 3.0": "run-action",
    "use `bootstrap --restore FILE`": "restore-backup",
    "use `upgrade`, which moves the agents of every model": "upgrade-model upgrade-juju",
    "a base is only a label here, which `deploy --base` sets": "set-application-base upgrade-machine",
    "use `add-model --config` or `model-config`": "model-defaults",
    "use `apply --dry-run --prune BUNDLE` to see the difference": "diff-bundle",
}
# Juju's commands that have no counterpart here, and why.
UNSUPPORTED = {name: reason for reason, names in _UNSUPPORTED.items() for name in names.split()}
