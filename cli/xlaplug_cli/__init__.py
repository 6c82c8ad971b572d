"""The xlaplug command. It parses arguments, and prints results as tables or JSON."""
