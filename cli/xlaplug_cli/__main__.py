from xlaplug_cli.app import main

main()
