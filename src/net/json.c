#include "postgres.h"

#include "net/json.h"
#include "net/remote.h"

static void
release(void *value)
{
	json_decref(value);
}

json_t *
net_json_own(json_t *value)
{
	MemoryContextCallback *callback;

	if (value == NULL)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("could not build a JSON request"),
				errdetail("A string is not valid UTF-8, or memory ran out."));
	callback = palloc_extended(sizeof(MemoryContextCallback), MCXT_ALLOC_NO_OOM);
	if (callback == NULL)
	{
		json_decref(value);
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	}
	callback->func = release;
	callback->arg = value;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);
	return value;
}

json_t *
net_json_parse(const char *text, size_t size)
{
	/* A service may quote a row's value, zero bytes and all, in its complaint. */
	json_t *value = json_loadb(text, size, JSON_ALLOW_NUL, NULL);

	if (value == NULL)
		return NULL;
	net_json_own(value);
	return json_is_object(value) ? value : NULL;
}

json_t *
net_json_reply(const char *service, const HttpReply *reply)
{
	json_t *object = net_json_parse(reply->body, reply->size);

	if (object == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("malformed reply from %s", service),
				errdetail("Expected a JSON object, but got \"%s\".",
						  remote_text(reply->body, reply->size)),
				errhint("Check the server's endpoint, and any proxy on the way to it."));
	return object;
}

const char *
net_json_string(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

json_t *
net_json_member(const json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return json_is_null(value) ? NULL : value;
}

char *
net_json_dump(const json_t *value)
{
	size_t size = json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
	char *text = palloc(size + 1);

	if (size == 0 || json_dumpb(value, text, size, JSON_COMPACT | JSON_ENCODE_ANY) != size)
		elog(ERROR, "could not write JSON");
	text[size] = '\0';
	return text;
}
