// Other libraries in the process that would take the place of ours.
#pragma once

namespace sluice::internal {

// Debian's protobuf and RE2 have unversioned symbols, so calls meant for them go to any copy that was made global
// before sluice was loaded, and crash there. Throws kFailedPrecondition, with the copy's name and the remedy, if there
// is one.
void CheckNeighbours();

}  // namespace sluice::internal
