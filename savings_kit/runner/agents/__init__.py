"""Arms and cases for pydantic-ai agents."""
