"""Results as messages for other systems: HL7 v2, FHIR and webhooks."""
