"""Budgets, and the check of a build against them."""
