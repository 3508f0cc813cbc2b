"""Keeping chargeback across restarts. docs/chargeback.md says what is promised."""
