from idscore.cli.main import main

main()
