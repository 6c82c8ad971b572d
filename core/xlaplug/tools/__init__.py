"""What `xlaplug info` and `xlaplug run` do. Each loads the plugin in a child process."""
