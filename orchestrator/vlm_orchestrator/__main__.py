from vlm_orchestrator.cli import main

main()
