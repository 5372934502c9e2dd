/*
 * load_uris.c
 *		The "load" method for a source's own files.
 *
 * Jobs get the files by name, so that all the jobs of a run see one listing, and a file that two
 * URIs match is loaded once.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datetime.h"

#include "base/text.h"
#include "bigquery/load_uris.h"
#include "bigquery/storage.h"
#include "format/thrift.h"
#include "net/remote.h"

/* A Parquet file ends with its footer, the footer's size in four bytes, and "PAR1". */
#define MAGIC "PAR1"
#define TRAILER_SIZE 8

/* In Thrift's compact form: a field's type is in its header, and a length takes 7 bits a byte. */
#define THRIFT_TYPE_MASK 0x0F

typedef struct Footer
{
	const unsigned char *data;
	size_t size;
} Footer;

/* Such as the _SUCCESS and .crc files that Spark leaves. */
static bool
is_marker(const char *uri)
{
	const char *name = strrchr(uri, '/') + 1;
	const char *extension = strrchr(name, '.');

	return (*name == '_' || *name == '.') && !text_equal(extension, ".parquet");
}

/* No match is an error, since a slip must not empty the table. */
static List *
append_matches(List *uris, const Storage *storage, const char *pattern)
{
	int before = list_length(uris);
	ListCell *cell;

	foreach(cell, storage_list(storage, pattern))
	{
		char *uri = lfirst(cell);
		const char *fault = strchr(uri, '*') != NULL
								? "BigQuery would take the \"*\" in its name for a wildcard."
								: storage_uri_fault(uri);

		if (is_marker(uri))
			continue;
		if (fault != NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
					errmsg("file \"%s\" cannot be loaded", remote_cstring(uri)),
					errdetail_internal("%s", fault), errhint("Rename it."));
		uris = lappend(uris, uri);
	}
	if (list_length(uris) == before)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FILE),
				errmsg("no file matches \"%s\"", remote_cstring(pattern)),
				errhint("Check the source's \"uris\".  Letter case counts."));
	return uris;
}

static int
compare_uris(const ListCell *a, const ListCell *b)
{
	CHECK_FOR_INTERRUPTS();
	return strcmp(lfirst(a), lfirst(b));
}

static List *
expand(const Storage *storage, List *patterns)
{
	List *uris = NIL;
	List *distinct = NIL;
	ListCell *cell;

	foreach(cell, patterns)
	{
		const char *pattern = text_to_utf8(lfirst(cell));

		uris = strchr(pattern, '*') != NULL ? append_matches(uris, storage, pattern)
											: lappend(uris, storage_normal_uri(pattern));
	}
	list_sort(uris, compare_uris);
	foreach(cell, uris)
	{
		if (distinct == NIL || strcmp(llast(distinct), lfirst(cell)) != 0)
			distinct = lappend(distinct, lfirst(cell));
	}
	return distinct;
}

static Footer
read_footer(const Storage *storage, const char *uri)
{
	const HttpReply *reply = storage_read_end(storage, uri, TRAILER_SIZE);
	const unsigned char *end = (const unsigned char *) reply->body + reply->size;
	size_t size = 0;

	if (reply->size >= TRAILER_SIZE && memcmp(end - strlen(MAGIC), MAGIC, strlen(MAGIC)) == 0)
	{
		for (int i = 3; i >= 0; i--)
			size = size << 8 | end[i - TRAILER_SIZE];
		reply = storage_read_end(storage, uri, size + TRAILER_SIZE);
	}
	if (size == 0 || reply->size < size + TRAILER_SIZE)
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("\"%s\" is not a Parquet file", remote_cstring(uri)),
				errhint("Narrow the source's \"uris\", as in gs://bucket/folder/*.parquet."));
	return (Footer){(const unsigned char *) reply->body + reply->size - TRAILER_SIZE - size, size};
}

/* Whether any string in the footer is the name.  That is certain only if none is. */
static bool
mentions(Footer footer, const char *name)
{
	size_t length = strlen(name);
	unsigned char prefix[] = {length < 0x80 ? length : length | 0x80, length >> 7};
	size_t prefix_size = length < 0x80 ? 1 : 2;

	CHECK_FOR_INTERRUPTS();
	for (size_t i = 1; i + prefix_size + length <= footer.size; i++)
	{
		if ((footer.data[i - 1] & THRIFT_TYPE_MASK) == THRIFT_BINARY &&
			memcmp(footer.data + i, prefix, prefix_size) == 0 &&
			pg_strncasecmp((const char *) footer.data + i + prefix_size, name, length) == 0)
			return true;
	}
	return false;
}

/*
 * BigQuery would load a column that the files lack as NULL, without a word.  One that was added or
 * dropped over time is in the first file or the last.
 */
static void
check_columns(const Storage *storage, List *uris, const RowSchema *schema)
{
	Footer first = read_footer(storage, linitial(uris));
	Footer last = list_length(uris) > 1 ? read_footer(storage, llast(uris)) : first;

	for (int i = 0; i < schema->ncolumns; i++)
	{
		const char *name = schema->columns[i].name;
		const char *utf8 = text_to_utf8(name);

		if (!mentions(first, utf8) && !mentions(last, utf8))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("the files have no column \"%s\"", name),
					errdetail("It is missing from both the first file and the last, \"%s\".",
							  remote_cstring(llast(uris))),
					strstr(llast(uris), psprintf("/%s=", utf8)) != NULL
						? errhint("A folder's name is not loaded.  Write the files with the column "
								  "in them.")
						: errhint("Correct it in the source's \"columns\", or leave it out."));
	}
}

/* Finds the day, since 1970, of a folder such as "day=2024-02-29/". */
static bool
find_folder_day(const char *uri, int *days)
{
	for (const char *at = uri; (at = strchr(at, '=')) != NULL; at++)
	{
		static const char form[] = "=0000-00-00/";
		size_t i = 0;

		while (form[i] == '0' ? isdigit((unsigned char) at[i])
							  : form[i] != '\0' && at[i] == form[i])
			i++;
		if (form[i] == '\0')
		{
			*days = date2j((int) strtol(at + strlen("="), NULL, 10),
						   (int) strtol(at + strlen("=0000-"), NULL, 10),
						   (int) strtol(at + strlen("=0000-00-"), NULL, 10)) -
					UNIX_EPOCH_JDATE;
			return true;
		}
	}
	return false;
}

/* Folders only choose where the rows are cut into groups, so a misleading one loses no row. */
static void
note_partitions(Partitions *partitions, List *uris)
{
	ListCell *cell;

	foreach(cell, uris)
	{
		int days;

		if (find_folder_day(lfirst(cell), &days))
			partitions_note_day(partitions, days);
		else
			partitions_note_null(partitions);
	}
}

void
load_uris_gather(Load *load, List *patterns)
{
	Storage *storage = storage_create(load->table->server);

	load->uris = expand(storage, patterns);
	load->rows = -1;
	check_columns(storage, load->uris, load->table->plan->schema);
	if (load->partitions != NULL)
		note_partitions(load->partitions, load->uris);
}
