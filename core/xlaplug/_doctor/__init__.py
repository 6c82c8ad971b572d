"""`xlaplug doctor`: checks the environment, tries each plugin, and says how to fix each fault."""
