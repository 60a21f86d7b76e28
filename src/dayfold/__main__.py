from dayfold.cli import main

main()
