/*
 * Control messages, through protobuf-c, in the current memory context.
 *
 * protobuf-c recurses once for each level of nesting, and knows no limit. So no message in our
 * .proto files may contain itself, even indirectly: declare such a field as bytes (the same on the
 * wire), and unpack it in a step of its own, counting the depth.
 */
#ifndef RIVET_NET_PROTO_H
#define RIVET_NET_PROTO_H

#include <protobuf-c/protobuf-c.h>

extern ProtobufCBinaryData proto_pack(const ProtobufCMessage *message);

/* Returns NULL if the bytes are malformed. */
extern void *proto_try_unpack(const ProtobufCMessageDescriptor *type, const void *data,
							  size_t size);

/* Raises an error, naming the service, if the bytes are malformed. */
extern void *proto_unpack(const char *service, const ProtobufCMessageDescriptor *type,
						  const void *data, size_t size);

#endif
