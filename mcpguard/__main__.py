from mcpguard.cli import main

main()
