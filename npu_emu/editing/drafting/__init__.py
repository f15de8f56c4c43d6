"""The model under edit: how a rewrite reads and replaces a node, and how it is proved and saved."""
