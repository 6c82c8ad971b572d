"""The work of the commands. Their arguments and output are in `xlaplug_cli`."""
