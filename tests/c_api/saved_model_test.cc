// Loading a SavedModel through the C API keeps the promises that Model::Load does.
#include <filesystem>

#include "io/file.h"
#include "sluice/model.h"
#include "tests/c_api/client.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

class SavedModelTest : public Client {
 protected:
  SavedModelTest() {
    const Scope s;
    ops::Variable(s.WithName("w"), 1.0);
    s.WithName("write").Add("WriteFile", {note, "theirs"});
    Session session(s.graph());
    session.InitializeVariables();
    Export(session, model + "/saved_model.pbtxt");
  }

  TF_Session* Load() {
    const Owned<TF_SessionOptions> options(TF_NewSessionOptions(), TF_DeleteSessionOptions);
    const char* tag = "serve";
    return TF_LoadSessionFromSavedModel(options.get(), nullptr, model.c_str(), &tag, 1, graph, nullptr, status);
  }

  ScratchFolder folder;
  const std::string model = folder / "model", note = folder / "note.txt";
};

TEST_F(SavedModelTest, NeedsItsWeights) {
  std::filesystem::remove_all(model + "/variables");
  EXPECT_EQ(Load(), nullptr);
  EXPECT_EQ(TF_GetCode(status), TF_NOT_FOUND);
  EXPECT_THAT(TF_Message(status), HasSubstr("variables.index"));
}

TEST_F(SavedModelTest, WritesNoFileAsItLoads) {
  std::string text = internal::ReadFile(model + "/saved_model.pbtxt");
  text.insert(text.rfind('}'), "collection_def { key: 'legacy_init_op' value { node_list { value: 'write' } } }");
  internal::WriteFile(model + "/saved_model.pbtxt", text);
  EXPECT_EQ(Load(), nullptr);
  EXPECT_EQ(TF_GetCode(status), TF_PERMISSION_DENIED);
  EXPECT_FALSE(std::filesystem::exists(note));
}

TEST_F(SavedModelTest, RunsTheFileOpsThatItIsAskedTo) {
  TF_Session* session = Load();
  ASSERT_NE(session, nullptr) << TF_Message(status);
  const TF_Operation* write = TF_GraphOperationByName(graph, "write");
  TF_SessionRun(session, nullptr, nullptr, nullptr, 0, nullptr, nullptr, 0, &write, 1, nullptr, status);
  EXPECT_EQ(internal::ReadFile(note), "theirs");
  TF_DeleteSession(session, status);
}

}  // namespace
}  // namespace sluice
