#include "graph/schema/anonymous.h"

#include "tensorflow/c/eager/c_api.h"
#include "tests/c_api/client.h"

namespace sluice {
namespace {

TEST_F(Client, EachAnonymousTableIsNew) {
  using Value = Owned<TFE_TensorHandle>;
  const Owned<TFE_ContextOptions> options(TFE_NewContextOptions(), TFE_DeleteContextOptions);
  const Owned<TFE_Context> context(TFE_NewContext(options.get(), status), TFE_DeleteContext);
  const auto start = [&](const char* name, const std::vector<TFE_TensorHandle*>& inputs) {
    Owned<TFE_Op> op(TFE_NewOp(context.get(), name, status), TFE_DeleteOp);
    for (TFE_TensorHandle* input : inputs) TFE_OpAddInput(op.get(), input, status);
    return op;
  };
  const auto execute = [&](const Owned<TFE_Op>& op) {
    TFE_TensorHandle* result = nullptr;
    int count = 1;
    TFE_Execute(op.get(), &result, &count, status);
    EXPECT_TRUE(Is(TF_OK));
    return Value(result, TFE_DeleteTensorHandle);
  };
  const auto new_table = [&] {
    const Owned<TFE_Op> op = start("MutableHashTableV2", {});
    TFE_OpSetAttrType(op.get(), "key_dtype", TF_INT64);
    TFE_OpSetAttrType(op.get(), "value_dtype", TF_FLOAT);
    TFE_OpSetAttrString(op.get(), "shared_name", internal::kAnonymousName.data(), internal::kAnonymousName.size());
    return execute(op);
  };
  const auto scalar = [&](float value) {
    return Value(TFE_NewTensorHandle(TensorOf({value}).get(), status), TFE_DeleteTensorHandle);
  };
  const Owned<TFE_Op> cast = start("Cast", {scalar(1).get()});
  TFE_OpSetAttrType(cast.get(), "DstT", TF_INT64);
  const Value key = execute(cast), filled = new_table(), empty = new_table();
  execute(start("LookupTableInsertV2", {filled.get(), key.get(), scalar(7).get()}));
  const auto find = [&](const Value& table) {
    const Value found = execute(start("LookupTableFindV2", {table.get(), key.get(), scalar(-1).get()}));
    return ValuesOf(TFE_TensorHandleResolve(found.get(), status));
  };
  EXPECT_EQ(find(filled), Floats{7});
  EXPECT_EQ(find(empty), Floats{-1});
}

}  // namespace
}  // namespace sluice
