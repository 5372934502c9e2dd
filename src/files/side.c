/*
 * side.c
 *		A directory of Parquet files, for rivet_verify: the row counts in their footers.
 *
 * A footer is a struct in Thrift's compact protocol.  Only the fields before the count are read.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/fd.h"

#include "files/dataset.h"
#include "files/disk.h"
#include "files/side.h"
#include "format/thrift.h"

#define MAGIC "PAR1"
#define TAIL_BYTES 8 /* the footer's length, and the magic */
#define NUM_ROWS_FIELD 3

typedef struct Footer
{
	const char *path;
	FILE *file;
} Footer;

typedef struct Count
{
	const char *owner;
	int64 rows;
} Count;

pg_noreturn static void
reject(const Footer *footer)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("file \"%s\" has no valid Parquet footer", footer->path),
			errhint("Restore the file, or remove the job's files and run it after rivet_reset."));
}

static int
read_byte(const Footer *footer)
{
	int byte = getc(footer->file);

	if (byte == EOF)
		reject(footer);
	return byte;
}

static uint64
read_varint(const Footer *footer)
{
	uint64 value = 0;

	for (int shift = 0; shift < 64; shift += 7)
	{
		int byte = read_byte(footer);

		value |= (uint64) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return value;
	}
	reject(footer);
}

/* Each value that it passes has a byte at least, so the file's end stops it. */
static void
skip_value(const Footer *footer, int type)
{
	int header;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	switch (type)
	{
		case THRIFT_BYTE:
			read_byte(footer);
			break;
		case THRIFT_I32:
		case THRIFT_I64:
			read_varint(footer);
			break;
		case THRIFT_BINARY:
			for (uint64 left = read_varint(footer); left > 0; left--)
				read_byte(footer);
			break;
		case THRIFT_LIST:
			header = read_byte(footer);
			for (uint64 left = header >> 4 == 15 ? read_varint(footer) : header >> 4; left > 0;
				 left--)
				skip_value(footer, header & 15);
			break;
		case THRIFT_STRUCT:
			while ((header = read_byte(footer)) != 0)
			{
				if ((header & 15) > THRIFT_FALSE)
					skip_value(footer, header & 15);
			}
			break;
		default:
			reject(footer);
	}
}

static int64
read_row_count(const Footer *footer)
{
	uint8 tail[TAIL_BYTES];
	off_t length = 0;
	int header;

	if (fseeko(footer->file, -TAIL_BYTES, SEEK_END) != 0 ||
		fread(tail, sizeof(tail), 1, footer->file) != 1 || memcmp(tail + 4, MAGIC, 4) != 0)
		reject(footer);
	for (int i = 3; i >= 0; i--)
		length = length << 8 | tail[i];
	if (fseeko(footer->file, -TAIL_BYTES - length, SEEK_END) != 0)
		reject(footer);

	for (int field = 0; (field += (header = read_byte(footer)) >> 4) != NUM_ROWS_FIELD;)
		skip_value(footer, header & 15);
	return (int64) (read_varint(footer) >> 1);
}

static void
count_file(void *argument, const DatasetFile *file)
{
	Count *count = argument;
	Footer footer = {file->path};

	if (strcmp(file->owner, count->owner) != 0)
		return;
	footer.file = AllocateFile(file->path, PG_BINARY_R);
	if (footer.file == NULL)
		disk_fail("open file", file->path);
	count->rows += read_row_count(&footer);
	FreeFile(footer.file);
}

Side *
files_side(const Sink *sink, const char *owner)
{
	Side *side = palloc(sizeof(Side));
	Count count = {owner};

	if (!disk_exists(sink->target))
		*side = (Side){SIDE_MISSING};
	else if (sink->mode == MODE_CHANGES)
		*side =
			(Side){SIDE_CLOSED, .limit = "The files hold a log of changes, whose row count says "
										 "nothing of the current state."};
	else
	{
		dataset_walk(sink->target, count_file, &count);
		*side = (Side){SIDE_COUNTED, .rows = count.rows,
					   .limit = "Only rows were counted, from the footers of the job's files."};
	}
	return side;
}
