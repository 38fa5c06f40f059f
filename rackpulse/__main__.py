from rackpulse.cli.main import main

main()
