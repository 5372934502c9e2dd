#include "postgres.h"

#include "utils/memutils.h"

#include "net/proto.h"

static void *
allocate(void *unused, size_t size)
{
	return AllocSizeIsValid(size) ? palloc_extended(size, MCXT_ALLOC_NO_OOM) : NULL;
}

static void
release(void *unused, void *pointer)
{
	if (pointer != NULL)
		pfree(pointer);
}

ProtobufCBinaryData
proto_pack(const ProtobufCMessage *message)
{
	ProtobufCBinaryData packed;

	packed.data = palloc(protobuf_c_message_get_packed_size(message));
	packed.len = protobuf_c_message_pack(message, packed.data);
	return packed;
}

void *
proto_try_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
	ProtobufCAllocator allocator = {.alloc = allocate, .free = release};

	return protobuf_c_message_unpack(type, &allocator, size, data);
}

void *
proto_unpack(const char *service, const ProtobufCMessageDescriptor *type, const void *data,
			 size_t size)
{
	void *message = proto_try_unpack(type, data, size);

	if (message == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("malformed reply from %s", service),
				errdetail("A message of %zu bytes is not a valid %s.", size, type->short_name));
	return message;
}
