"""Taking a backup of the store, and filling a store from one."""
