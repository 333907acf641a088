"""From a table of runs to a verdict, and the audit of one."""
