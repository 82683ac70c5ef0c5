-- The scanner's OB-GYN report (DCM 125000) gives the clinical age and the sonographer's biometry.
local function IsObstetricReport(tags)
  local title = tags["ConceptNameCodeSequence"]
  return type(title) == "table" and title[1] ~= nil and title[1]["CodeValue"] == "125000"
end

function OnStoredInstance(instanceId, tags, metadata, origin)
  if (tags["Modality"] == "US" or IsObstetricReport(tags)) and origin["RemoteAet"] ~= "CAVUM" then
    SendToModality(instanceId, "cavum")
  end
end
