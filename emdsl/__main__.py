from emdsl.cli.main import main

main()
