"""These names are now in `savings_kit.auditing.audit`."""

from savings_kit.auditing.audit import TotalsAudit as TotalsAudit
from savings_kit.auditing.audit import audit_totals as audit_totals
