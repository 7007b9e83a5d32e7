from byref.cli import main

main()
