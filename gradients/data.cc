// Ops that bring data into a graph, which gradients don't pass through.
#include "gradients/families.h"
#include "gradients/formula.h"

namespace sluice::internal {

void RegisterDataGradients(GradientRegistry& registry) {
  registry.NoGradient({"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "Multinomial"});
  registry.NoGradient({"AsString", "StringToNumber", "EncodeBase64", "DecodeBase64", "StringJoin", "ReduceJoin",
                       "StringSplit", "StringSplitV2", "StringToHashBucketFast", "StringLength", "StringLower",
                       "StringUpper", "StringStrip", "RegexFullMatch", "RegexReplace", "StaticRegexFullMatch",
                       "StaticRegexReplace"});
  registry.NoGradient({"ParseExample", "ParseExampleV2", "ParseSingleExample", "DecodeRaw", "DecodeWav"});
  for (const char* op : {"HashTable", "InitializeTable", "InitializeTableFromTextFile", "LookupTableFind",
                         "LookupTableImport", "LookupTableSize"}) {
    registry.NoGradient({op, StrCat(op, "V2")});
  }
  registry.NoGradient({"Save", "SaveSlices", "SaveV2", "Restore", "RestoreSlice", "RestoreV2", "MergeV2Checkpoints",
                       "ShardedFilename", "ShardedFilespec", "MatchingFiles", "ReadFile", "WriteFile"});
  for (const char* op : {"RandomShuffle", "AudioSpectrogram", "Mfcc"}) registry.Add(op, RefuseGradient);
}

}  // namespace sluice::internal
