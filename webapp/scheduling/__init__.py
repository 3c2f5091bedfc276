"""Workers, and the leased tasks in which they train runs and execute jobs."""
