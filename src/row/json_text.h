/*
 * json_text.h
 *		Values as JSON text, and whether a service would store a document unchanged.
 */
#ifndef RIVET_JSON_TEXT_H
#define RIVET_JSON_TEXT_H

#include "base/buffer.h"
#include "row/logical.h"

/* Nothing here keeps the StringInfo terminated. */
static inline void
json_append_char(StringInfo out, char character)
{
	*buffer_room(out, 1) = character;
	out->len++;
}

static inline void
json_append_literal(StringInfo out, const char *text)
{
	buffer_advance(out, stpcpy(buffer_room(out, (int) strlen(text)), text));
}

/* Quotes and escapes text in any encoding that a server can have. */
extern void json_append_string(StringInfo out, Span text);

/* The same for text of under VARATT_SHORT_MAX bytes, given this much room.  Returns the end. */
#define JSON_SHORT_STRING_ROOM 1024
extern char *json_print_short_string(char *out, Span text);

/* What jsonb_out() gives, much faster. */
extern Span json_text_of_jsonb(Datum jsonb);

/*
 * Appends any value, in the server's encoding: an array as an array, a composite as an object, and
 * what JSON has no type for as a string.  Only a lone jsonb needs no json_check() afterwards.
 */
extern const ValueFault *json_append_datum(StringInfo out, const DatumType *type, Datum datum,
										   const TypeSystem *system);

/*
 * Finds what the service would change or refuse in well-formed JSON: numbers that are neither
 * 64-bit integers nor doubles, repeated keys, lone surrogates and deep nesting.
 */
extern const ValueFault *json_check(Span utf8, const TypeSystem *system);
extern const ValueFault *json_check_number(Span number, const TypeSystem *system);
extern const ValueFault *json_check_depth(int depth, const TypeSystem *system);

extern bool json_is_well_formed(Span utf8);

#endif
