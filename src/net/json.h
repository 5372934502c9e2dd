/*
 * Control messages in JSON, through jansson. Values belong to a memory context, so callers never
 * call json_decref(). jansson's getters accept NULL and wrong types, so lookups can be chained.
 */
#ifndef RIVET_NET_JSON_H
#define RIVET_NET_JSON_H

/*
 * PostgreSQL exports a json_object() too, and the dynamic linker would choose that one. So
 * jansson's stays undeclared: write json_pack("{}").
 */
#define json_object jansson_json_object
#include <jansson.h>
#undef json_object

#include "net/http.h"

/* Gives a new value, from json_pack() say, to the current memory context. NULL is an error. */
extern json_t *net_json_own(json_t *value);

/* Parses an object. Returns NULL if the text is anything else. */
extern json_t *net_json_parse(const char *text, size_t size);

/* Parses a reply's body. Raises an error, naming the service, unless it is an object. */
extern json_t *net_json_reply(const char *service, const HttpReply *reply);

/* An object's member if it is a string, else NULL. It is UTF-8, and untrusted: see remote.h. */
extern const char *net_json_string(const json_t *object, const char *key);

/* An object's member, or NULL if it is absent or null. */
extern json_t *net_json_member(const json_t *object, const char *key);

/* Compact UTF-8 text, in the current memory context. */
extern char *net_json_dump(const json_t *value);

#endif
