/*
 * struct_json.h
 *		Spanner's structs as JSON text.
 */
#ifndef RIVET_SPANNER_STRUCT_JSON_H
#define RIVET_SPANNER_STRUCT_JSON_H

#include "lib/stringinfo.h"

#include "spanner/type.h"

/*
 * A copy of the type in which each struct's fields have distinct names.  If the second field has
 * none it becomes "_2", and if it repeats "a" it becomes "a_2".
 */
extern const SpannerType *spanner_json_name_fields(const SpannerType *type);

/* Appends the value, with its strings unchecked as UTF-8.  Returns false if it is not of the type.
 */
extern bool spanner_json_append(StringInfo out, const SpannerType *type, const SpannerValue *value);

#endif
