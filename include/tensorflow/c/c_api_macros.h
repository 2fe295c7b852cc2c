/* Names that some clients take from TensorFlow's headers. */
#ifndef TENSORFLOW_C_C_API_MACROS_H_
#define TENSORFLOW_C_C_API_MACROS_H_

#define TF_CAPI_EXPORT __attribute__((visibility("default")))
#define TF_Bool unsigned char
#define TF_OFFSET_OF_END(TYPE, MEMBER) (offsetof(TYPE, MEMBER) + sizeof(((TYPE*)0)->MEMBER))

#endif /* TENSORFLOW_C_C_API_MACROS_H_ */
