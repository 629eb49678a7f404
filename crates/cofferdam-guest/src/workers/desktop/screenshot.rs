//! From the screen's pixels to a PNG.

use x11rb::connection::Connection;
use x11rb::errors::ConnectionError;
use x11rb::protocol::xproto::{ConnectionExt, GetImageReply, ImageFormat, ImageOrder, VisualClass};
use x11rb::x11_utils::TryParse;

use super::display::Display;
use super::error::Result;
use cofferdam_protocol::{Extent, Failure, Framing, MAX_PIXELS, MAX_PNG, Picture, Reason, View};

pub struct Capture {
    view: View,
    display: String,
    layout: Layout,
    /// The server's reply as it came, since fresh memory costs more than all the rest.
    reply: Vec<u8>,
}

/// What comes before the pixels in a reply.
const HEADER: usize = 32;

/// How the server writes a pixel.
#[derive(PartialEq)]
struct Layout {
    bytes: usize,
    is_big_endian: bool,
    /// Red, green and blue.
    masks: [u32; 3],
}

const USUAL: Layout = Layout { bytes: 4, is_big_endian: false, masks: [0xff_0000, 0xff00, 0xff] };

fn too_large(what: &str) -> Failure {
    Failure::new(Reason::LimitExceeded, format!("the screenshot would be over {what}"))
        .hint("Take a smaller region, or lower the scale.")
}

fn frame(display: &Display, framing: &Framing) -> Result<View> {
    let (screen, (origin, region)) = (display.size, framing.region.unwrap_or(((0, 0), display.size)));
    let fits = |at: i32, length: u32, all: u32| {
        length > 0 && i16::try_from(at).is_ok_and(|at| at >= 0 && length.saturating_add(at as u32) <= all)
    };
    if !fits(origin.0, region.0, screen.0) || !fits(origin.1, region.1, screen.1) {
        let message = format!("the region is not within the screen, which is {}x{}", screen.0, screen.1);
        let hint = "A region is x, y, width and height, in the screen's own pixels.";
        return Err(Failure::invalid(message).hint(hint).into());
    }
    let to_fit =
        framing.max_size.map_or(f64::MAX, |most| f64::from(most) / f64::from(region.0.max(region.1)));
    let scale = framing.scale.unwrap_or(1.0).min(to_fit);
    let scaled = |length: u32| ((f64::from(length) * scale).round() as u32).max(1);
    let image = (scaled(region.0), scaled(region.1));
    if [region, image].iter().any(|(width, height)| u64::from(*width) * u64::from(*height) > MAX_PIXELS) {
        return Err(too_large("33 million pixels").into());
    }
    Ok(View { origin, region, image, ..View::whole(display.identity, screen) })
}

pub fn capture(display: &Display, framing: &Framing) -> Result<Capture> {
    let view @ View { origin: (x, y), region: (width, height), .. } = frame(display, framing)?;
    let (format, root) = (ImageFormat::Z_PIXMAP, display.root);
    let asked = display.x.get_image(format, root, x as i16, y as i16, width as u16, height as u16, !0)?;
    let reply = asked.raw_reply()?;
    // With no length, the header can be read alone.
    let mut header: [u8; HEADER] = reply.first_chunk().copied().unwrap_or_default();
    header[4..8].fill(0);
    let (image, _) = GetImageReply::try_parse(&header).map_err(ConnectionError::from)?;
    let setup = display.x.setup();
    let mut visuals =
        setup.roots.iter().flat_map(|root| &root.allowed_depths).flat_map(|depth| &depth.visuals);
    let visual = visuals.find(|visual| visual.visual_id == image.visual);
    let visual =
        visual.filter(|visual| [VisualClass::TRUE_COLOR, VisualClass::DIRECT_COLOR].contains(&visual.class));
    let format = setup.pixmap_formats.iter().find(|format| format.depth == image.depth);
    let layout = visual.zip(format).map(|(visual, format)| Layout {
        bytes: usize::from(format.bits_per_pixel / 8),
        is_big_endian: setup.image_byte_order == ImageOrder::MSB_FIRST,
        masks: [visual.red_mask, visual.green_mask, visual.blue_mask],
    });
    let is_whole =
        |layout: &Layout| (reply.len() - HEADER) / height as usize >= width as usize * layout.bytes;
    let layout = layout
        .filter(|layout| (1..=4).contains(&layout.bytes) && !layout.masks.contains(&0) && is_whole(layout))
        .ok_or_else(|| {
            Failure::new(Reason::Unsupported, format!("the screen has a palette, at depth {}", image.depth))
                .hint("Start the X server with a depth of 16 or 24.")
        })?;
    Ok(Capture { view, display: display.address.to_string(), layout, reply })
}

impl Layout {
    fn convert(&self, mut reply: Vec<u8>, (width, height): Extent) -> Vec<u8> {
        let (length, height) = (width as usize * 3, height as usize);
        let (stride, mut rgb) = ((reply.len() - HEADER) / height, vec![0; length]);
        // Rows that grow would overwrite the next ones.
        let source = (stride < length).then(|| reply.clone());
        reply.resize(reply.len().max(length * height), 0);
        for row in 0..height {
            self.to_rgb(&source.as_ref().unwrap_or(&reply)[HEADER + row * stride..][..stride], &mut rgb);
            reply[row * length..][..length].copy_from_slice(&rgb);
        }
        reply.truncate(length * height);
        reply
    }

    fn to_rgb(&self, row: &[u8], rgb: &mut [u8]) {
        let rgb = rgb.as_chunks_mut::<3>().0;
        if *self == USUAL {
            // By index, since a debug build would call an iterator for each pixel.
            let (row, mut at) = (row.as_chunks::<4>().0, 0);
            while at < rgb.len() && at < row.len() {
                rgb[at] = [row[at][2], row[at][1], row[at][0]];
                at += 1;
            }
            return;
        }
        let append = |value: u32, byte: &u8| value << 8 | u32::from(*byte);
        for (pixel, rgb) in row.chunks_exact(self.bytes).zip(rgb) {
            let value =
                if self.is_big_endian { pixel.iter().fold(0, append) } else { pixel.iter().rfold(0, append) };
            *rgb = self.masks.map(|mask| (u64::from(value & mask) * 255 / u64::from(mask)) as u8);
        }
    }
}

impl Capture {
    pub fn encode(self) -> Result<Picture> {
        let Self { view, display, layout, reply } = self;
        let mut rgb = layout.convert(reply, view.region);
        if view.image != view.region {
            rgb = resize(&rgb, view.region, view.image);
        }
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, view.image.0, view.image.1);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fastest);
        let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&rgb));
        written.map_err(|error| Failure::new(Reason::Internal, "could not make a PNG").cause(error))?;
        if png.len() > MAX_PNG {
            return Err(too_large("64 MiB").into());
        }
        Ok(Picture { view, display, png: png.into() })
    }
}

/// The weights of one new pixel add up to this.
const WHOLE: u64 = 1 << 12;

/// For each new pixel of a line, the old ones that it covers and their weights.
fn coverage(from: u32, to: u32) -> Vec<Vec<(usize, u32)>> {
    let (from, to) = (u64::from(from), u64::from(to));
    let covered = |new: u64| {
        let (start, end) = (new * from, (new + 1) * from);
        let share_before = move |old: u64| ((old * to).clamp(start, end) - start) * WHOLE / from;
        (start / to..end.div_ceil(to))
            .map(move |old| (old as usize, (share_before(old + 1) - share_before(old)) as u32))
    };
    (0..to).map(|new| covered(new).collect()).collect()
}

/// Each new pixel is the mean of the area that it covers, which keeps thin strokes of text.
fn resize(rgb: &[u8], from: Extent, to: Extent) -> Vec<u8> {
    let (columns, stride) = (coverage(from.0, to.0), from.0 as usize * 3);
    let mut resized = Vec::with_capacity(to.0 as usize * to.1 as usize * 3);
    let mut line = vec![0_u32; stride];
    for rows in coverage(from.1, to.1) {
        line.fill(0);
        for (row, weight) in rows {
            let (row, line, mut at) = (&rgb[row * stride..][..stride], &mut line[..stride], 0);
            while at < stride {
                line[at] += u32::from(row[at]) * weight;
                at += 1;
            }
        }
        let line = line.as_chunks::<3>().0;
        for covered in &columns {
            let mut sum = [(WHOLE * WHOLE / 2) as u32; 3];
            for &(column, weight) in covered {
                let [red, green, blue] = line[column];
                sum = [sum[0] + red * weight, sum[1] + green * weight, sum[2] + blue * weight];
            }
            resized.extend_from_slice(&[(sum[0] >> 24) as u8, (sum[1] >> 24) as u8, (sum[2] >> 24) as u8]);
        }
    }
    resized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resizing_takes_the_mean_and_keeps_a_flat_colour() {
        assert_eq!(resize(&[0, 0, 0, 255, 100, 10], (2, 1), (1, 1)), [128, 50, 5]);
        assert_eq!(resize(&[0, 0, 0, 90, 90, 90, 30, 30, 30], (1, 3), (1, 2)), [30, 30, 30, 50, 50, 50]);
        for to in [(1, 1), (5, 3), (12, 7), (52, 28)] {
            let flat = |(width, height): Extent| [255, 1, 77].repeat((width * height) as usize);
            assert_eq!(resize(&flat((13, 7)), (13, 7), to), flat(to));
        }
    }

    #[test]
    fn pixels_of_other_layouts_become_full_range_rgb() {
        let convert = |layout: Layout, pixels: &[u8]| layout.convert([&[0; HEADER], pixels].concat(), (1, 2));
        let masks = [0xf800, 0x07e0, 0x001f];
        let short = Layout { bytes: 2, is_big_endian: false, masks };
        assert_eq!(convert(short, &[0x00, 0xf8, 0xff, 0x07]), [255, 0, 0, 0, 255, 255]);
        assert_eq!(
            convert(Layout { is_big_endian: true, ..USUAL }, &[0, 1, 2, 3, 0, 4, 5, 6]),
            [1, 2, 3, 4, 5, 6]
        );
    }
}
