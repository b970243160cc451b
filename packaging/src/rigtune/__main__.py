from rigtune.app.entry import main

main()
