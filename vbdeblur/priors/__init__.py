"""What scenes look like before the data are seen."""
