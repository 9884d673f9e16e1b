"""Pseudouridine (ψ): finding sites, and measuring their occupancy against standards."""
