from latentd_cli.main import main

main()
