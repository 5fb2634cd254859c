from mpimr.cli import main

main()
