// Statuses and buffers.
#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "c_api/handles.h"

using namespace sluice;
using namespace sluice::internal;

void internal::SetStatusFromException(TF_Status* status) noexcept {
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

void internal::FillBuffer(TF_Buffer* buffer, std::string_view bytes) {
  if (NotNull(buffer, "the buffer for a result").data) throw InvalidArgument("the buffer for a result must be empty");
  char* copy = static_cast<char*>(std::malloc(bytes.size() + 1));
  if (!copy) throw ResourceExhausted("no memory for a buffer of ", bytes.size(), " bytes");
  *buffer = {copy, bytes.copy(copy, bytes.size()), [](void* data, size_t) { std::free(data); }};
}

TF_Buffer* internal::NewBuffer(std::string_view bytes) {
  auto buffer = std::make_unique<TF_Buffer>();
  FillBuffer(buffer.get(), bytes);
  return buffer.release();
}

const char* TF_Version() { return "2.19.0-sluice"; }
void TF_RegisterLogListener(void (*)(const char*)) {}

TF_Status* TF_NewStatus() { return new (std::nothrow) TF_Status; }
void TF_DeleteStatus(TF_Status* status) { delete status; }
TF_Code TF_GetCode(const TF_Status* status) { return status ? status->code : TF_INVALID_ARGUMENT; }
const char* TF_Message(const TF_Status* status) { return status ? status->message.c_str() : "'status' is null"; }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  Guarded(nullptr, [&] { NotNull(status, "status") = {code, code == TF_OK || !message ? "" : message}; });
}

void TF_SetStatusFromIOError(TF_Status* status, int error_code, const char* context) {
  const std::pair<TF_Code, std::initializer_list<int>> groups[] = {
      {TF_OK, {0}},
      {TF_INVALID_ARGUMENT, {EINVAL, ENAMETOOLONG, E2BIG, EFAULT, EILSEQ, ENOTTY, ESPIPE}},
      {TF_DEADLINE_EXCEEDED, {ETIMEDOUT}},
      {TF_NOT_FOUND, {ENOENT, ENODEV, ENXIO, ESRCH}},
      {TF_ALREADY_EXISTS, {EEXIST}},
      {TF_PERMISSION_DENIED, {EPERM, EACCES, EROFS}},
      {TF_FAILED_PRECONDITION, {ENOTEMPTY, EISDIR, ENOTDIR, EBADF, EBUSY, EPIPE, ETXTBSY}},
      {TF_RESOURCE_EXHAUSTED, {ENOSPC, EDQUOT, EMFILE, ENFILE, EMLINK, ENOMEM}},
      {TF_OUT_OF_RANGE, {EFBIG, EOVERFLOW, ERANGE}},
      {TF_UNIMPLEMENTED, {ENOSYS, ENOTSUP, EXDEV}},
      {TF_UNAVAILABLE, {EAGAIN, EINTR, ECONNREFUSED, ECONNRESET}},
      {TF_ABORTED, {EDEADLK, ESTALE}},
      {TF_CANCELLED, {ECANCELED}}};
  TF_Code code = TF_UNKNOWN;
  for (const auto& [group, numbers] : groups) {
    if (std::ranges::count(numbers, error_code) > 0) code = group;
  }
  Guarded(nullptr, [&] {
    TF_SetStatus(status, code,
                 StrCat(context ? context : "", "; ", std::generic_category().message(error_code)).c_str());
  });
}

void TF_SetPayload(TF_Status* status, const char* key, const char* value) {
  if (TF_GetCode(status) == TF_OK) return;
  Guarded(nullptr,
          [&] { NotNull(status, "status").payloads[std::string(TextOf(key, "key"))] = TextOf(value, "value"); });
}

void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visitor, void* capture) {
  if (!status || !visitor) return;
  for (const auto& [key, value] : status->payloads) visitor(key.c_str(), value.c_str(), capture);
}

TF_Buffer* TF_NewBuffer() { return new (std::nothrow) TF_Buffer{}; }
TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return buffer ? *buffer : TF_Buffer{}; }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length) {
  return Guarded(nullptr, [&] { return NewBuffer(BytesOf(bytes, length)); });
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) buffer->data_deallocator(const_cast<void*>(buffer->data), buffer->length);
  delete buffer;
}
