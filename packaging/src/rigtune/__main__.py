from rigtune.app.cli.main import main

main()
