// Statuses and buffers.
#include <cstdlib>

#include "c_api/handles.h"

namespace sluice::internal {

void SetStatusFromException(TF_Status* status) noexcept {
  if (!status) return;
  try {
    throw;
  } catch (const Error& error) {
    *status = {static_cast<TF_Code>(error.code()), std::string(error.message())};
  } catch (const std::bad_alloc&) {
    *status = {TF_RESOURCE_EXHAUSTED, "out of memory"};
  } catch (const std::exception& error) {
    *status = {TF_INTERNAL, error.what()};
  } catch (...) {
    *status = {TF_UNKNOWN, "an op threw something that is no std::exception"};
  }
}

std::string_view BytesOf(const TF_Buffer* buffer) {
  return buffer && buffer->data ? std::string_view(static_cast<const char*>(buffer->data), buffer->length) : "";
}

void FillBuffer(TF_Buffer& buffer, std::string_view bytes) {
  if (buffer.data) throw InvalidArgument("the buffer for a result must be empty");
  char* copy = static_cast<char*>(std::malloc(bytes.size() + 1));
  if (!copy) throw ResourceExhausted("no memory for a buffer of ", bytes.size(), " bytes");
  buffer = {copy, bytes.copy(copy, bytes.size()), [](void* data, size_t) { std::free(data); }};
}

}  // namespace sluice::internal

const char* TF_Version() { return "2.19.0-sluice"; }

TF_Status* TF_NewStatus() { return new TF_Status; }
void TF_DeleteStatus(TF_Status* status) { delete status; }
TF_Code TF_GetCode(const TF_Status* status) { return status->code; }
const char* TF_Message(const TF_Status* status) { return status->message.c_str(); }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  *status = {code, code == TF_OK || !message ? "" : message};
}

TF_Buffer* TF_NewBuffer() { return new TF_Buffer{}; }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length) {
  return sluice::internal::Guarded(nullptr, [&] {
    auto buffer = std::make_unique<TF_Buffer>();
    sluice::internal::FillBuffer(*buffer, {static_cast<const char*>(bytes), length});
    return buffer.release();
  });
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) buffer->data_deallocator(const_cast<void*>(buffer->data), buffer->length);
  delete buffer;
}
