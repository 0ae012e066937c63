from emdsl.api.cli.main import main

main()
