"""Base classes and components that the learners share."""
