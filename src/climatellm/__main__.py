from climatellm.cli import main

main()
