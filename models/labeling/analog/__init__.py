"""How well a nucleoside analog shows in reads of fully substituted transcripts."""
