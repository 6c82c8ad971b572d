"""The xlaplug command: arguments in, tables and JSON out."""
