"""Not installed. Editors look for a part of a package only where they find this file."""
